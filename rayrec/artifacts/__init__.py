"""What rayrec stores: bundles, runs and releases, and their migrations."""
