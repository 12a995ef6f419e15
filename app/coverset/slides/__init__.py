"""A slide's answers: its tiles, their summary and their pictures."""
