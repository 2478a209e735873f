module spile

go 1.27
