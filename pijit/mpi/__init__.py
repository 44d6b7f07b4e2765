"""What ranks do together at run time, through mpi4py. Nothing here knows of graphs."""
