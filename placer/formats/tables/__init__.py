"""What the readers of tables share: finding headers and columns, and turning cells into numbers."""
