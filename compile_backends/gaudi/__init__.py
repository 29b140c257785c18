"""Intel Gaudi, through optimum-habana."""
