"""What text means: numbers, dates, booleans and categories as people write them."""
