"""From what the user wrote to a validated tree of steps."""
