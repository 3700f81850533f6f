"""Models as frameworks hold them, which their makers' own converters turn into what Plumb reads.

`kinds` recognises them, and `conversion` runs the converter of each. Neither imports a
framework.
"""
