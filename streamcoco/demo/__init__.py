"""`streamcoco demo`: a real model's answers, streamed through the real service."""
