"""Files of parameters: their names, the published blocks in them, and their saved options."""
