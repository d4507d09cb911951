"""Speed and memory against other implementations. `make bench` runs them."""
