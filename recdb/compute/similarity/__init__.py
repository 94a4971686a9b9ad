"""Item-to-item similarities and weights."""
