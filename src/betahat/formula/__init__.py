"""Formula text to terms, and terms to a frozen design that every chunk and prediction replays."""
