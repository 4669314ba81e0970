from .anatomy import ChestAnalysis as ChestAnalysis
