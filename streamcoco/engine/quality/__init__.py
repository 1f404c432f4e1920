"""What was answered, what feedback says about it, and the guard."""
