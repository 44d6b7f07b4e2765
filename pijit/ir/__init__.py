"""The one graph form: ordered, typed SSA with regions."""
