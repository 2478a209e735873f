package spile_test

import (
	"debug/elf"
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
