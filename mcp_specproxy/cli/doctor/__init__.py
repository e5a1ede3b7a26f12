"""`specproxy doctor`: one module for each part of the set-up that it checks."""
