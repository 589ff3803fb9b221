// Command fetch prints the answers to a GET and a POST for the URL that it is given.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/resilienthttp/resilienthttp"
)

func main() {
	client := resilienthttp.NewClient()
	show(client.Get(os.Args[1]))
	show(client.Post(os.Args[1], "text/plain", strings.NewReader("order")))
}

func show(resp *http.Response, err error) {
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	fmt.Println(resp.StatusCode, string(content), err)
}
