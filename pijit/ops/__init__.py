"""The primitives, by family. Each declares its effects; passes never keep lists of op names."""
