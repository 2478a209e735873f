module together

go 1.27

require spile v0.0.0

replace spile => ../../../bindings/go
