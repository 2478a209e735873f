// The Go counterpart of client.c.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"spile"
)

func main() {
	burst, _ := strconv.Atoi(os.Args[3])
	attempts, _ := strconv.Atoi(os.Args[4])
	limiter, err := spile.New(spile.Config{Store: os.Args[1], Rate: os.Args[2], Burst: burst, Timeout: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
	fmt.Println("ready")
	for keys := bufio.NewScanner(os.Stdin); keys.Scan(); {
		grants := 0
		for range attempts {
			if limiter.Allow(keys.Text()) {
				grants++
			}
		}
		fmt.Println(grants)
	}
}
