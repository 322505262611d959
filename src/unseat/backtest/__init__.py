"""`replay`: the point-in-time replay of suggesters and recommenders."""
