#define ADD_TO(target, amount) target += amount
