"""The kinds of evidence about an item's class, and how far each is trusted."""
