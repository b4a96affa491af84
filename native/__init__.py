"""The C++ sources. They ship in the wheel so that Dataflow workers can compile them."""
