"""Where sweeps, studies and models are kept, and how a result's origin is recognised."""
