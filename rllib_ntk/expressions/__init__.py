"""The language of `when`, `cost` and `define`: its syntax, and its meaning on arrays and on intervals."""
