"""Ray and the run's processes: starting or joining a cluster, and placing work on its nodes."""
