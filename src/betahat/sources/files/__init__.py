"""Files as sources. `reading` opens what `locating` finds, as `text` (whose `cells` need reading) or as `stored`."""
