"""Prints the median seconds of a product of 2048 by 2048 floats. Usage: product.py numpy|cupy"""

import importlib
import statistics
import sys
import time

arrays = importlib.import_module(sys.argv[1])
matrix = arrays.ones((2048, 2048), "float32")
seconds = []
for _ in range(7):
    start = time.perf_counter()
    assert float((matrix @ matrix)[5, 5]) == 2048
    seconds.append(time.perf_counter() - start)
print(statistics.median(seconds))
