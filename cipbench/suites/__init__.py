"""Problems x methods x seeds from a file, in this process or on a cluster."""
