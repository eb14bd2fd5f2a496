"""Passes that only plan faster code, which `(optimize false)` skips. `joining` and `ranges` help them."""
