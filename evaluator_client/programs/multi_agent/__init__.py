"""The machinery of `stock:worlds`."""
