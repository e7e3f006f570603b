"""What the HTML pages share: their frame and style, and how users' text is kept as text."""
