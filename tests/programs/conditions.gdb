dprintf 51,"met 1: %d\n", t
condition 1 t * 3 % 26 == 13 && third < 0.5f
dprintf 52,"met 2: %d\n", t
condition 2 letter == 'd' && (ticket >> 2 & 3) == 3 && -t > -8 && data[t] == 103
dprintf 53,"met 3: %d\n", t
condition 3 (float)threadIdx.x / 2 >= 31 || isnan(third)
run
