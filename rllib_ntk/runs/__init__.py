"""Run folders: writing them, and the evidence drawn from them."""
