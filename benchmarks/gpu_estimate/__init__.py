"""What a GPU would probably do, from machine code and traces. It needs the extra `machine-code`.

`machine_code` and `trace` measure whichever gpusvm is first on the path, so that this version and
the baseline meet the same yardstick. `h100` costs their findings on paper.
"""
