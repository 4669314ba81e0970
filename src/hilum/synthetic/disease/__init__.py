"""Disease, deformation and scanner effects, painted in torch into real chest CT to train the lung network."""
