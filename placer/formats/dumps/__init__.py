"""What servers record about their routing."""
