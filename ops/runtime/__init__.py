"""How an operator's call reaches a backend, and how torch gets to know the operator."""
