"""Doctor's checks of AMD's cards and of their exporter."""
