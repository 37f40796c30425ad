// Given a URL, this does with net/http what asker.py does.
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
)

func main() {
	client := &http.Client{Transport: &http.Transport{}}
	last := ""
	for {
		response, err := client.Post(os.Args[1], "text/plain", strings.NewReader("question"))
		if err != nil {
			fmt.Println("failed", err)
			continue
		}
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		if text := string(body); err != nil || response.StatusCode != 200 {
			fmt.Println("failed", response.StatusCode, err)
		} else if text != last {
			fmt.Println("answered", strings.Join(strings.Fields(text), " "))
			last = text
		}
	}
}
