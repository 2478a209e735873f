// Package redistest runs a real Redis on loopback, for tests and benchmarks.
package redistest

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// A Server is a running redis-server.
type Server struct {
	// Address is its host and port.
	Address string
	*os.Process
	command *exec.Cmd
}

// Start returns once the server is listening.
func Start(folder string, arguments ...string) (server *Server, err error) {
	// Another process can take a free port before the server does.
	for range 5 {
		if server, err = startOnce(folder, arguments); err == nil {
			break
		}
	}
	return server, err
}

func startOnce(folder string, arguments []string) (*Server, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	free.Close()
	host, port, _ := net.SplitHostPort(free.Addr().String())
	arguments = append([]string{"--bind", host, "--port", port, "--save", "", "--dir", folder}, arguments...)
	command := exec.Command("redis-server", arguments...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	var log strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); fmt.Fprintln(&log, lines.Text()) {
		if strings.Contains(lines.Text(), "Ready to accept connections") {
			return &Server{free.Addr().String(), command.Process, command}, nil
		}
	}
	return nil, fmt.Errorf("redis-server ended with %v:\n%s", command.Wait(), &log)
}

// Stop kills the server.
func (s *Server) Stop() {
	s.Kill()
	s.command.Wait()
}
