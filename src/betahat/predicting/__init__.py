"""Models for prediction: their error on unseen rows, the search for one, and the parts of a prediction."""
