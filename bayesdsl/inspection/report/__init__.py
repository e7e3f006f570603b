"""The HTML report and its charts. It needs the `report` extra."""
