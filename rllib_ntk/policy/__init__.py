"""The network, its action distributions and the guard; saving and loading them."""
