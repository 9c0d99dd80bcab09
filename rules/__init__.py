"""The domain, as pure rules: packs, oracles, the gate, generation, publication, translation and scoring."""
