module spile

go 1.24
