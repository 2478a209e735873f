package spile_test

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// blocks are a page's fenced examples in one language.
func blocks(t *testing.T, page, language string) (found []string) {
	fence := regexp.MustCompile("(?s)```" + language + "\n(.*?)```")
	for _, match := range fence.FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
		found = append(found, match[1])
	}
	if len(found) == 0 {
		t.Fatalf("%s has no %s example", page, language)
	}
	return found
}

func shell(t *testing.T, folder, script string, env ...string) string {
	t.Helper()
	command := exec.Command("sh", "-euc", script)
	command.Dir = folder
	command.Env = append(command.Environ(), env...)
	var problems strings.Builder
	command.Stderr = &problems
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, output, &problems)
	}
	return string(output)
}

func TestReadmeBuildsAModuleOutsideTheCheckout(t *testing.T) {
	const printed = "true\ntrue\ntrue\ntrue\ntrue\nfalse\n"
	module, prefix := t.TempDir(), t.TempDir()
	is(t, os.WriteFile(filepath.Join(module, "main.go"), []byte(blocks(t, "README.md", "go")[0]), 0o600), nil)
	steps := blocks(t, "README.md", "sh")[0] + "go build -tags spile_shared -o shared"
	// Go's cache would keep the prefix of an earlier run, which is gone.
	rebuild := "GOFLAGS=" + os.Getenv("GOFLAGS") + " -gcflags=spile=-trimpath=" + prefix
	mentions(t, shell(t, module, steps, "SPILE="+must(filepath.Abs("../..")), "PREFIX="+prefix, rebuild), printed)

	needsLibrary := func(program string) bool {
		file := must(elf.Open(filepath.Join(module, program)))
		defer file.Close()
		return slices.Contains(must(file.ImportedLibraries()), "libspile.so.1")
	}
	equal(t, needsLibrary("shared"), true)
	equal(t, shell(t, module, "./shared", "LD_LIBRARY_PATH="+prefix+"/lib"), printed)

	equal(t, needsLibrary("hello"), false)
	is(t, os.RemoveAll(prefix), nil)
	equal(t, shell(t, module, "./hello"), printed)
}

// standardImports are what an example that is only statements may use.
var standardImports = []string{"context", "errors", "fmt", "log", "log/slog", "net/http", "os", "spile", "strings", "time"}

// asPackage turns an example into a package with a Main, so that one program can hold them all.
func asPackage(example string) string {
	if !strings.Contains(example, "package main\n") {
		imports := ""
		for _, path := range standardImports {
			if regexp.MustCompile(`(^|[^\w."/])` + filepath.Base(path) + `\.[A-Z]`).MatchString(example) {
				imports += fmt.Sprintf("import %q\n", path)
			}
		}
		example = "package main\n" + imports + "func main() {\n" + example + "}\n"
	}
	return strings.NewReplacer(
		"package main\n", "package example\nimport \"examples/once\"\n",
		"func main()", "var _ = once.Serve\nfunc Main()",
		"http.ListenAndServe(", "once.Serve(http.DefaultServeMux, ",
	).Replace(example)
}

// once stands in for http.ListenAndServe: it serves one request on loopback, and ends the program.
const once = `package once

import ("log"; "net/http"; "net/http/httptest"; "os")

func Serve(fallback http.Handler, _ string, handler http.Handler) error {
	if handler == nil {
		handler = fallback
	}
	response, err := http.Get(httptest.NewServer(handler).URL)
	if err != nil || response.StatusCode >= 429 || response.Header.Get("X-RateLimit-Burst-Capacity") == "" {
		log.Fatal("the first request got ", response, err)
	}
	os.Exit(0)
	return nil
}
`

func TestEveryExampleInTheDocsRuns(t *testing.T) {
	module := t.TempDir()
	write := func(name, text string) {
		path := filepath.Join(module, name)
		is(t, os.MkdirAll(filepath.Dir(path), 0o700), nil)
		is(t, os.WriteFile(path, []byte(text), 0o600), nil)
	}
	var examples []string
	var imports, mains string
	for _, page := range []string{"README.md", "../../docs/go.md", "../../README.md"} {
		examples = append(examples, blocks(t, page, "go")...)
	}
	for i, example := range examples {
		write(fmt.Sprintf("e%d/example.go", i), asPackage(example))
		imports += fmt.Sprintf("import e%d \"examples/e%[1]d\"\n", i)
		mains += fmt.Sprintf("\"%d\": e%[1]d.Main,\n", i)
	}
	write("once/once.go", once)
	write("main.go", "package main\nimport \"os\"\n"+imports+"func main() { map[string]func(){\n"+mains+"}[os.Args[1]]() }\n")
	write("go.mod", fmt.Sprintf("module examples\ngo 1.27\nrequire spile v0.0.0\nreplace spile => %q\n", must(filepath.Abs("."))))
	write("spile.toml", blocks(t, "../../docs/go.md", "toml")[0])
	shell(t, module, "go build")

	redis := "REDIS_URL=" + startRedis(t).url
	for i, example := range examples {
		output := shell(t, module, fmt.Sprint("./examples ", i), redis)
		if _, want, says := strings.Cut(example, "// Output:"); says {
			equal(t, strings.TrimSpace(output), strings.TrimSpace(strings.ReplaceAll(want, "// ", "")))
		}
	}
}
