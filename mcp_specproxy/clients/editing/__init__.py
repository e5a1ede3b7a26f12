"""Editing a user's config files: minimal changes, shown as a diff, and written atomically."""
