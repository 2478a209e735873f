module together

go 1.24

require spile v0.0.0

replace spile => ../../../bindings/go
