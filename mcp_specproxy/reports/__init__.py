"""What `stats` and `report` show."""
