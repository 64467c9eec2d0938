"""The model families: embeddings, rules and the blend. Each trains, updates and loads itself."""
