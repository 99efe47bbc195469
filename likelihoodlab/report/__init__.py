"""Tables and saved trees."""
