// Command upstream is Kubernetes' e2e.test, cut down to the external storage suite. It has no cloud provider.
// Being a module of its own, it is compiled only for `make test-conformance`.
package main

import (
	"context"
	"flag"
	"os"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubernetes/test/e2e/framework"
	"k8s.io/kubernetes/test/e2e/framework/config"
	_ "k8s.io/kubernetes/test/e2e/framework/debug/init"
	_ "k8s.io/kubernetes/test/e2e/framework/node/init"
	"k8s.io/kubernetes/test/e2e/framework/testfiles"
	_ "k8s.io/kubernetes/test/e2e/storage/external"
	manifests "k8s.io/kubernetes/test/e2e/testing-manifests"
)

var namespaceLabel = flag.String("namespace-label", "", "a label for each namespace, by which to find what a killed case has left")

func main() {
	config.CopyFlags(config.Flags, flag.CommandLine)
	framework.RegisterCommonFlags(flag.CommandLine)
	framework.RegisterClusterFlags(flag.CommandLine)
	flag.Parse()

	testfiles.AddFileSource(manifests.GetE2ETestingManifestsFS())
	framework.TestContext.CreateTestingNS = createNamespace
	framework.AfterReadingAllFlags(&framework.TestContext)

	gomega.RegisterFailHandler(framework.Fail)
	suite, reporter := framework.CreateGinkgoConfig()
	if !ginkgo.RunSpecs(noTest{}, "Kubernetes e2e suite", suite, reporter) {
		os.Exit(1)
	}
}

func createNamespace(ctx context.Context, name string, client kubernetes.Interface, labels map[string]string) (*corev1.Namespace, error) {
	if *namespaceLabel != "" {
		labels[*namespaceLabel] = "true"
	}
	return framework.CreateTestingNS(ctx, name, client, labels)
}

// noTest stands where Ginkgo expects a *testing.T. RunSpecs also returns its verdict.
type noTest struct{}

func (noTest) Fail() {}
